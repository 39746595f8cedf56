# French captions and text templates. See en.yaml for the syntax.
locales: fr_FR|fr_FR|fr_FR|fr_CH|fr_CA
title: Facture|Facture|Facture|Votre facture|Facture d'acompte|Note d'honoraires|Facture de vente|Facture client
credit_note_title: Avoir|Facture d'avoir|Note de crédit
title_with_number: "{title} n° {InvoiceNumber}|{title} N°{InvoiceNumber}|{title} {InvoiceNumber}|{title} : {InvoiceNumber}|{title} n°{InvoiceNumber}|{title} numéro {InvoiceNumber}"
title_date_suffix: "du {InvoiceDate}|du {InvoiceDate}|en date du {InvoiceDate}|- {InvoiceDate}"
dateline: "{city}, le {InvoiceDate}|Le {InvoiceDate}|Fait à {city} le {InvoiceDate}"
InvoiceNumber: Numéro de facture|N° de facture|Facture n°|N° facture|Facture|Numéro|N°|Réf. facture|Pièce n°
InvoiceDate: Date de facture|Date|Date|Date de facturation|Date d'émission|Émise le|Date de la facture
DueDate: Échéance|Date d'échéance|À payer avant le|Date limite de paiement|À régler le|Payable le
PONumber: Bon de commande|N° de commande|Commande|Votre commande|Réf. commande|N° BC|Commande n°
CustomerID: N° client|Code client|Numéro de client|Référence client|Compte client|Identifiant client|N° d'abonné
order_date: Date de commande|Commandé le|Date du devis
delivery_date: Date de livraison|Livré le|Date d'expédition|Date de la prestation
billing_period: Période|Période facturée|Période de consommation
reference: Bon de livraison|Notre réf.|Référence|Devis n°|Contrat|N° de suivi|Projet|Dossier|N° de ligne|Mandat
contact: Contact|Vendeur|Suivi par|Interlocuteur|Gérant|À l'attention de
payment_terms: Conditions de paiement|Mode de règlement|Règlement|Paiement
payment_terms_values: 30 jours|30 jours fin de mois|Virement|Prélèvement|À réception|Chèque|Carte bancaire|Comptant
currency: Devise|Monnaie
vat_id: N° TVA|TVA intracommunautaire|TVA intra.|Numéro de TVA
registration_number: SIRET|SIREN|RCS|N° d'entreprise
phone: Tél.|Téléphone|Tél|Fax|Portable
email: E-mail|Courriel|Mail
website: Site web|Web
bank: Banque|Domiciliation
bank_account: N° de compte|RIB|Code banque
account_holder: Titulaire|Bénéficiaire|À l'ordre de
party_name: Nom|Société|Raison sociale
party_address: Adresse|Adresse postale
party_number: Numéro|Identifiant|Code
vendor: Émetteur|Vendeur|Fournisseur|Prestataire|De|Vendu par
customer: Client|Destinataire|Acheteur|À|Adressé à
bill_to: Adresse de facturation|Facturé à|Facturer à|Facturation
ship_to: Adresse de livraison|Livré à|Livraison|Lieu d'intervention|Expédier à
bill_and_ship_to: Adresse de facturation et de livraison|Facturé et livré à
section_title: Détail|Récapitulatif|Articles|Règlement|Remarques|Prestations|Totaux|Détail de la TVA
line_number: N°|Ligne|Pos.
sku: Réf.|Référence|Code|Code article
description: Désignation|Description|Libellé|Produit|Prestation
quantity: Qté|Quantité|Nombre|Heures
units: pce|unité(s)|h|kg|mois|jour|lot
unit_price: Prix unitaire|P.U. HT|PU|Prix|Prix unitaire HT|Tarif
tax_rate: TVA|Taux TVA|% TVA|Taxes
line_total: Montant|Total HT|Montant HT|Total|Prix total
goods_total: Total des articles|Total brut|Total marchandises
discount: Remise|Escompte|Réduction|Rabais
shipping: Frais de port|Livraison|Transport|Frais de dossier|Emballage
Subtotal: Total HT|Total HT|Sous-total|Montant HT|Total hors taxes|Net HT|Sous-total HT|Base HT|Montant hors taxe
TotalTax: TVA|TVA {tax_rate}|Total TVA|Montant TVA|TVA à {tax_rate}|Taxes|TVA ({tax_rate})|Total des taxes
tax_per_rate: TVA {tax_rate}|TVA à {tax_rate}
tax_included: dont|y compris
TotalAmount: Total TTC|Total TTC|Total|Montant TTC|Montant total|Total de la facture|Total général|Total {currency}|Montant total TTC
balance_due: Net à payer|Reste à payer|Montant dû|Solde|Somme à régler|Total à payer
amount_paid: Acompte|Déjà réglé|Acompte versé|Payé le {other_date}|Paiements reçus
previous_balance: Solde précédent|Facture précédente|Capital social
carried_forward: À reporter|Report
page_label: Page {page_number} sur {page_count}|Page {page_number}/{page_count}|Page {page_number}|{page_number} / {page_count}
products: Fauteuil|Conseil|Hébergement|Ramette de papier|Maintenance|Licence logicielle|Câble|Installation|Nettoyage|Visserie|Café|Formation|Abonnement|Location de véhicule|Cartouche|Déplacement|Stockage|Gants|Cotisation|Écran|Nuitée|Réparation|Étagère|Main d'oeuvre|Forfait|Armoire
product_variants: grand|noir|premium|standard|sur site|annuel|lot de 4|500 g|2 m|A4|Pro|XL
item_notes: N° de série {reference}|{billing_period}|livré le {delivery_date}|Contrat {reference}|dont éco-participation {other_amount}|Commande du {order_date}
opening_sentences: "Madame, Monsieur,|Merci pour votre commande du {order_date}.|Veuillez trouver le détail de nos prestations.|Cette facture couvre la période {billing_period}.|Suivant notre devis {reference} :|Rappelez votre numéro de client {CustomerID} dans tout courrier.|Votre commande {PONumber} a été livrée le {delivery_date}."
closing_sentences: "Merci de votre confiance !|Merci de régler {balance_due} avant le {DueDate}.|Paiement attendu le {DueDate}.|Indiquez la référence {InvoiceNumber} lors du paiement.|Chèques à l'ordre de {VendorName}.|Tout retard entraîne une indemnité de {other_amount}.|La somme de {balance_due} sera prélevée le {DueDate}.|Les biens restent notre propriété jusqu'au paiement.|Escompte de 2% ({cash_discount}) jusqu'au {other_date}.|Une question ? Appelez le {phone} ou écrivez à {email}.|Montants exprimés en {currency}.|Prochaine facture le {other_date}.|Pas d'escompte pour paiement anticipé."
sign_off: Cordialement|Salutations distinguées|Pour la société
